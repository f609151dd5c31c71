(defquery varying-slopes [plant week height]
  (let [means [(sample (normal 10 5)) (sample (normal 0 2))]
        spreads [(sample (half-student-t 3 2)) (sample (half-student-t 3 1))]
        correlations (sample (lkj 2 2))
        scales (diagonal-matrix spreads)
        lines (vec (repeatedly 12 (fn [] (sample (mvn means (mmul scales correlations scales))))))
        noise (sample (exponential 1))]
    (doseq [[p w h] (map vector plant week height)]
      (let [[start growth] (nth lines p)]
        (observe (normal (+ start (* growth w)) noise) h)))
    {:growth (second means) :spreads spreads :correlation (get-in correlations [0 1]) :noise noise}))
