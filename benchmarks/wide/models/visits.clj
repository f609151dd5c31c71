;; Long data: a Poisson regression.
(defquery visits [X y]
  (let [base (sample (normal 0 2))
        weights (repeatedly 3 #(sample (normal 0 1)))]
    (doseq [[row n] (map vector X y)]
      (observe (poisson (exp (+ base (dot row weights)))) n))
    {:base base :weights weights}))
