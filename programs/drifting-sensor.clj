;; Both kinds of optimisation in one program. The compiler solves the calibration readings.
;; The number of jolts after them is random, so the runtime solves that chain by delayed sampling.
(defquery drifting-sensor
  (let [offset (sample (normal 0 5))]
    (doseq [reading [1.2 0.8 1.1 0.9 1.3]]
      (observe (normal offset 0.3) reading))
    (loop [position offset
           jolts 0]
      (if (sample (flip 0.7))
        (recur (sample (normal position 1)) (inc jolts))
        (do (observe (normal position 0.01) 4.2)
            {:offset offset :jolts jolts})))))
