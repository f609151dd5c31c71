;; Many sampled values: a reservoir's level on each day to come.
(defquery reservoir [days]
  (rest (reductions (fn [level _] (max 0.0 (min 100.0 (+ level (sample (normal 0.1 3))))))
                    50.0
                    (range days))))
