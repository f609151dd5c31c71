;; Two tests for a rare illness disagree. A sample that is spoilt gives random results.
(defquery screening
  (let [ill (sample (flip 0.02))
        spoilt (sample (flip 0.05))
        test (flip (cond spoilt 0.5, ill 0.95, :else 0.01))]
    (observe test true)
    (observe test false)
    {:ill ill :spoilt spoilt}))
