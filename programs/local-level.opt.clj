(defquery local-level [readings]
  (let [readings (vec readings)
        size (count readings)
        [level-mean level-variance]
        (loop [i 0
               level-mean 0.0
               level-variance 100.0]
          (if (< i size)
            (let [reading (nth readings i)
                  reading? (boolean reading)
                  reading (if reading? (double reading) 0.0)
                  variance (+ level-variance 0.25)
                  variance-2 (+ variance 4.0)
                  _ (when reading?
                      (observe (normal level-mean (sqrt variance-2)) reading))
                  kept (/ 4.0 variance-2)]
              (recur (+ i 1)
                     (if reading?
                       (+ (* kept level-mean) (* (/ variance variance-2) reading))
                       level-mean)
                     (if reading? (* variance kept) variance)))
            [level-mean level-variance]))
        level (sample (normal level-mean (sqrt level-variance)))]
    level))
