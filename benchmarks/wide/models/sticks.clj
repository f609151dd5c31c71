;; A Dirichlet process mixture of rates, by breaking sticks as they are needed.
(defquery sticks [counts]
  (let [stick (mem (fn [index] (sample (beta 1 2))))
        rate (mem (fn [index] (sample (gamma 2 0.5))))
        pick (fn pick [index] (if (sample (flip (stick index))) index (pick (inc index))))]
    (doseq [n counts]
      (observe (poisson (rate (pick 0))) n))
    (rate (pick 0))))
