(defquery hierarchical [field harvest]
  (let [spread (sample (half-normal 2))
        noise (sample (half-normal 2))
        keys (distinct field)
        position-of (positions keys)
        size (min (count field) (count harvest))
        column (repeat size [1])
        statistics (multilevel-statistics (count keys)
                                          (map (fn [place _] (get position-of place)) field harvest)
                                          column
                                          column
                                          (take size harvest))
        fit (multilevel-regression [(normal 5 5)] [(normal 0 spread)] statistics noise)
        _ (factor (:log-evidence fit))
        [shared offsets] (sample (:posterior fit))
        overall (nth shared 0)
        means (zipmap keys (map (fn [offset] (+ overall (nth offset 0))) offsets))]
    {:overall overall :spread spread :noise noise :mean means}))
