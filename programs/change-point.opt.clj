(defquery change-point [faults]
  (let [prefixes (prefix-statistics poisson faults)
        suffixes (suffix-statistics poisson faults)
        change-fit (enumeration (uniform-discrete 1 (count faults))
                                (fn [change]
                                  (let [prefix (nth prefixes (min change (count faults)))
                                        suffix (nth suffixes (min change (count faults)))]
                                    (+ (:log-weight prefix)
                                       (log-density (negative-binomial
                                                     2
                                                     (/ 0.5 (+ 0.5 (:size prefix))))
                                                    (:total prefix))
                                       (:log-weight suffix)
                                       (log-density (negative-binomial
                                                     2
                                                     (/ 0.5 (+ 0.5 (:size suffix))))
                                                    (:total suffix))))))
        _ (factor (:log-evidence change-fit))
        change (sample (:posterior change-fit))
        prefix (nth prefixes (min change (count faults)))
        before (sample (gamma (+ 2 (:total prefix)) (+ 0.5 (:size prefix))))
        suffix (nth suffixes (min change (count faults)))
        after (sample (gamma (+ 2 (:total suffix)) (+ 0.5 (:size suffix))))]
    {:change change :before before :after after}))
