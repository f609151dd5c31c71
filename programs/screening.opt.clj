(defquery ^{:log-evidence -3.7889473338449} screening
  (let [spoilt (sample (flip 0.5526229696632091))
        ill (sample (flip (if spoilt
                            0.02000000000000001
                            0.08918512955313551)))]
    {:ill ill :spoilt spoilt}))
