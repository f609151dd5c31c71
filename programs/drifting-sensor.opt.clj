(defquery ^{:log-evidence -3.171329575189602} drifting-sensor
  (let [offset (sample (normal 1.059237349108642 (sqrt 0.01798704932448637)))]
    (loop [position offset
           jolts 0]
      (if (sample (flip 0.7))
        (recur (sample (normal position 1)) (inc jolts))
        (do
          (observe (normal position 0.01) 4.2)
          {:offset offset :jolts jolts})))))
