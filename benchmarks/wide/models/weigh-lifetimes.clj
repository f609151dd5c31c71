;; Five records of a machine, whose scale grows with its size.
(defquery weigh-lifetimes [rows]
  (let [a (sample (normal 0 0.5))
        b (sample (normal 0.5 0.5))
        k (exp (sample (normal 1 0.3)))]
    (doseq [{:keys [x score life price drift faults]} rows]
      (let [log-m (+ a (* b x))
            m (exp log-m)]
        (observe (logistic log-m 1) score)
        (observe (weibull k m) life)
        (observe (log-normal log-m 1) price)
        (observe (half-student-t 4 m) drift)
        (observe (beta-binomial 6 m k) faults)))
    {:a a :b b :k k}))
