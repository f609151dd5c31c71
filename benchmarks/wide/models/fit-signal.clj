;; For `ppc fit`: a stationary autoregression, seen through noise.
(defquery fit-signal [readings]
  (let [memory (param :memory 0.5)
        drift (param :drift 1.0)
        noise (param :noise 1.0)]
    (reduce (fn [level reading]
              (observe (normal level (sqrt noise)) reading)
              (sample (normal (* memory level) (sqrt drift))))
            (sample (normal 0 (sqrt (/ drift (- 1 (* memory memory))))))
            readings)))
