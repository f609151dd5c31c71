;; Three pollutants, with a common correlation, measured in five ways.
(defquery weigh-vectors [rows]
  (let [b (sample (normal 0.5 0.5))
        r (sample (uniform-continuous 0 0.7))
        k (exp (sample (normal 1 0.3)))
        covariance [[1 r r] [r 1 r] [r r 1]]]
    (doseq [{:keys [x levels peaks shares counts scatter]} rows]
      (let [m (* b x)
            weights [k (exp m) 1]]
        (observe (mvn [m 0 (- m)] covariance) levels)
        (observe (multivariate-t 5 [m 0 (- m)] covariance) peaks)
        (observe (dirichlet weights) shares)
        (observe (multinomial 10 weights) counts)
        (observe (wishart 5 covariance) scatter)))
    {:b b :r r :k k}))
