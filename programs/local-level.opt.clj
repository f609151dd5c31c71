(defquery local-level [readings]
  (let [states (sample-kalman-smoother (normal 0 10)
                                       (fn [reading]
                                         {:transition 1
                                          :noise (normal 0 0.5)
                                          :readings [(when reading
                                                       {:row 1 :noise (normal 0 2) :value reading})]})
                                       readings)]
    (if (zero? (count readings))
      (nth states 0)
      (nth states (count readings)))))
