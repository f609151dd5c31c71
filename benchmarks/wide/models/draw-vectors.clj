;; A portfolio of three assets, bought in twenty lots, with an uncertain covariance.
(def scale [[1.0 0.3 0.1] [0.3 1.0 0.2] [0.1 0.2 1.0]])

(defquery draw-vectors []
  (let [lots (sample (multinomial 20 (sample (dirichlet [2 3 4]))))
        covariance (sample (wishart 6 scale))
        drift (sample (multivariate-t 8 [0.1 0.2 0.3] scale))
        returns (sample (mvn drift covariance))]
    {:gain (dot lots returns) :risk (dot lots (mmul covariance lots))}))
