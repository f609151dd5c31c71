(defquery line
  (let [statistics {:size 8
                    :rows [[2.8284271247461903 9.899494936611664 22.7334830151475]
                           [0.0 6.480740698407862 12.984626899310033]
                           [0.0 0.0 0.5641048534752079]]
                    :log-weight 0.0}
        noise (sample (half-normal 1))
        fit (linear-regression [(normal 0 10) (normal 0 10)] statistics noise)
        _ (factor (:log-evidence fit))
        [intercept slope] (sample (:posterior fit))]
    {:intercept intercept :slope slope :noise noise}))
