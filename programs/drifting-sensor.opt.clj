(defquery ^{:log-evidence -3.1713295751896027} drifting-sensor
  (let [offset (sample (normal 1.0592373491086418 (sqrt 0.017987049324486366)))]
    (loop [position offset
           jolts 0]
      (if (sample (flip 0.7))
        (recur (sample (normal position 1)) (inc jolts))
        (do
          (observe (normal position 0.01) 4.2)
          {:offset offset :jolts jolts})))))
