(defquery hierarchical [field harvest]
  (let [overall (sample (normal 5 5))
        spread (sample (half-normal 2))
        noise (sample (half-normal 2))
        means (into {} (map (fn [place] [place (sample (normal overall spread))]) (distinct field)))]
    (doseq [[place amount] (map vector field harvest)]
      (observe (normal (get means place) noise) amount))
    {:overall overall :spread spread :noise noise :mean means}))
