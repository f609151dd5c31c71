(defquery pendulum
  (let [stretch (sample (normal 1 0.001))
        string (sample (normal 0.98 0.002))
        bob (sample (uniform-continuous 0.038 0.042))
        period (sample (uniform-continuous 1.99 2.02))
        length (* stretch (+ string (/ bob 2)))]
    {:length length :gravity (/ (* 4 3.141592653589793 3.141592653589793 length) (* period period))}))
