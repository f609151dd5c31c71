;; A Chinese restaurant mixture. How many clusters are there?
(defquery restaurant [points]
  (let [centre (mem (fn [table] (sample (normal 0 2))))]
    (loop [points points process (CRP 1.0) tables #{}]
      (if (empty? points)
        (count tables)
        (let [table (sample (produce process))]
          (observe (normal (centre table) 1) (first points))
          (recur (rest points) (absorb process table) (conj tables table)))))))
