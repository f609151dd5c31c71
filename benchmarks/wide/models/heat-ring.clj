;; A linear filter of 100 dimensions: heat spreads round a ring, which has ten sensors.
(defquery heat-ring [motion sensors readings]
  (let [size (count motion)
        shocks (mul 0.1 (identity-matrix size))
        noise (mul 0.5 (identity-matrix (count sensors)))]
    (reduce (fn [heat reading]
              (let [heat (sample (mvn (mmul motion heat) shocks))]
                (observe (mvn (mmul sensors heat) noise) reading)
                heat))
            (sample (mvn (zero-vector size) (identity-matrix size)))
            readings)))
