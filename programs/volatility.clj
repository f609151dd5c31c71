;; Stochastic volatility. No rule applies, so it runs as a particle filter.
;; volatility.csv is simulated from this model.
(defquery volatility [returns]
  (reduce (fn [log-variance change]
            (let [log-variance (sample (normal (+ -1 (* 0.95 (+ log-variance 1))) 0.3))]
              (observe (normal 0 (exp (/ log-variance 2))) change)
              log-variance))
          (sample (normal -1 1))
          returns))
