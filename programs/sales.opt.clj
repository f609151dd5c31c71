(defquery sales [temperature sold]
  (let [noise (sample (half-normal 20))
        size (min (count temperature) (count sold))
        statistics (normal-statistics (map (fn [degrees _] [1 (- degrees 20)]) temperature sold)
                                      (take size sold))
        fit (linear-regression [(normal 100 50) (normal 0 10)] statistics noise)
        _ (factor (:log-evidence fit))
        [base slope] (sample (:posterior fit))]
    {:base base :slope slope :noise noise :at-30 (+ base (* slope 10))}))
