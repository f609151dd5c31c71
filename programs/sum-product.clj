;; A sum-product network over x and y: a sum is a draw and a branch, and a product is a `do`.
;; Learn its weights with `ppc fit programs/sum-product.clj --rows programs/sum-product.csv`.
;; The rows are invented, from the weights [0.3 0.7], [0.8 0.2], [0.4 0.6] and [0.25 0.75]. Some lack y.
(defn leaf [mean value]
  (when value (observe (normal mean 1) value)))

(defn sum-of-leaves [weights means value]
  (leaf (nth means (sample (discrete weights))) value))

(defquery sum-product [x y]
  (let [branch (sample (discrete (param :root [0.5 0.5])))]
    (if (= branch 0)
      (do (sum-of-leaves (param :left-x [0.5 0.5]) [-6 -2] x)
          (leaf 0 y))
      (do (sum-of-leaves (param :right-x [0.5 0.5]) [2 6] x)
          (sum-of-leaves (param :right-y [0.5 0.5]) [-3 3] y)))
    {:branch branch}))
