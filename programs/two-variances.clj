;; A local-level model whose two variances are to be found, by `ppc fit`. The level is integrated out exactly.
;; The readings are invented, with a drift variance of 4 and a noise variance of 25.
(def readings
  [48.6 49.3 46.1 39.7 51.8 47.9 48.7 50.5 54.8 44.4 47.9 52.1 42.7 48.5 41.8 47.2 40.5 40.6 34.5 35.6
   33.7 38.5 49.9 46.7 48.5 49.5 49.8 54.0 55.7 50.0 49.0 44.1 53.5 55.8 65.3 38.5 58.5 55.6 67.8 53.2
   49.1 53.2 45.1 46.8 57.9 48.1 51.0 63.8 61.1 53.7 68.5 60.2 58.1 59.2 57.9 65.4 62.8 55.4 56.1 65.7
   58.9 55.3 47.4 65.6 65.6 67.2 63.3 66.8 66.2 62.5 68.4 77.1 63.6 67.2 72.7 62.1 72.6 67.5 69.1 62.6
   61.1 70.1 66.6 66.3 54.3 63.7 79.6 73.2 78.1 72.3 64.2 74.1 80.4 74.1 70.8 69.0 65.3 70.6 70.2 69.8
   68.7 60.3 55.2 63.4 60.5 67.5 59.1 69.8 65.5 72.8 66.1 56.4 50.1 63.7 56.9 66.9 61.3 70.1 58.1 55.8])

(defquery two-variances []
  (let [drift (sqrt (param :drift-variance 1.0))
        noise (sqrt (param :noise-variance 1.0))]
    (reduce (fn [level reading]
              (let [level (sample (normal level drift))]
                (observe (normal level noise) reading)
                level))
            (sample (normal 0 100))
            readings)))
