;; Many exact values: every level of a local linear trend, given all the readings.
(defquery trend [readings]
  (loop [readings readings
         level (sample (normal 0 10))
         slope (sample (normal 0 1))
         levels []]
    (if (empty? readings)
      levels
      (do (observe (normal level 2) (first readings))
          (recur (rest readings)
                 (sample (normal (+ level slope) 0.5))
                 (sample (normal slope 0.05))
                 (conj levels level))))))
