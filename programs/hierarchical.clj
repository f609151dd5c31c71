;; Partial pooling: each field has its own mean harvest, and one with few plots borrows from the rest.
;; hierarchical.csv is simulated, with an overall mean of 7, a spread of 1 between fields and a noise of 0.8.
(defquery hierarchical [field harvest]
  (let [overall (sample (normal 5 5))
        spread (sample (half-normal 2))
        noise (sample (half-normal 2))
        means (into {} (for [place (distinct field)] [place (sample (normal overall spread))]))]
    (doseq [[place amount] (map vector field harvest)]
      (observe (normal (get means place) noise) amount))
    {:overall overall :spread spread :noise noise :mean means}))
