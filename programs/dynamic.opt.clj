(defm child-of [parent]
  (if (sample (flip 0.5))
    (normal parent 1)
    (normal 0 (+ 1 (abs parent)))))

(defm subtree [node readings width]
  (doseq [part (partition-all width readings)]
    (if (= width 1)
      (observe (child-of node) (first part))
      (subtree (sample (child-of node)) part (quot width 2))))
  nil)

(defquery dynamic
  (let [root (sample (normal 0 1))]
    (subtree root [0 -1.1 2.4 1.2 -0.1 -1.4 -1.9] 4)
    root))
