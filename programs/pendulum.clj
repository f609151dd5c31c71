;; The strength of gravity from a pendulum: g = 4 pi^2 L / T^2, with the uncertainty of both measurements.
;; The rule that measures the string and the bob may be stretched, which makes their errors correlated.
(defquery pendulum
  (let [stretch (sample (normal 1 0.001))
        string (sample (normal 0.98 0.002))
        bob (sample (uniform-continuous 0.038 0.042))
        period (sample (uniform-continuous 1.99 2.02))
        length (* stretch (+ string (/ bob 2)))]
    {:length length
     :gravity (/ (* 4 Math/PI Math/PI length) (* period period))}))
