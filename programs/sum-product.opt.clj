(defm leaf [mean value]
  (when value
    (observe (normal mean 1) value)))

(defm sum-of-leaves [weights means value]
  (leaf (nth means (sample (discrete weights))) value))

(defquery sum-product [x y]
  (let [branch (sample (discrete (param :root [0.5 0.5])))]
    (if (= branch 0)
      (do
        (sum-of-leaves (param :left-x [0.5 0.5]) [-6 -2] x)
        (leaf 0 y))
      (do
        (sum-of-leaves (param :right-x [0.5 0.5]) [2 6] x)
        (sum-of-leaves (param :right-y [0.5 0.5]) [-3 3] y)))
    {:branch branch}))
