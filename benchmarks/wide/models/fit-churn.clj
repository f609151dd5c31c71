;; For `ppc fit`: a logistic regression.
(defquery fit-churn [X y]
  (let [weights (param :weights [0.0 0.0 0.0 0.0 0.0 0.0 0.0 0.0])]
    (doseq [[row left] (map vector X y)]
      (observe (bernoulli (/ 1 (+ 1 (exp (- (dot row weights)))))) left))))
