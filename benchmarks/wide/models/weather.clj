;; A nonlinear filter of 100 dimensions: the Lorenz 96 system, read at every 25th site.
(defm advance [state]
  (let [at (fn [site] (nth state (mod site (count state))))]
    (mapv (fn [i]
            (let [slope (+ (* (- (at (+ i 1)) (at (- i 2))) (at (- i 1))) (- (at i)) 8)]
              (sample (normal (+ (at i) (* 0.02 slope)) 0.1))))
          (range (count state)))))

(defquery weather [start readings]
  (reduce (fn [state reading]
            (let [state (advance state)]
              (doseq [[y site] (map vector reading [0 25 50 75])]
                (observe (normal (nth state site) 1) y))
              state))
          start
          readings))
