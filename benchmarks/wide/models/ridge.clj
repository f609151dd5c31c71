;; Wide data: a linear regression on 300 rows, which may have more columns than that.
(defquery ridge [X y]
  (let [weights (repeatedly (count (first X)) #(sample (normal 0 0.5)))]
    (doseq [[row target] (map vector X y)]
      (observe (normal (dot row weights) 1) target))
    weights))
