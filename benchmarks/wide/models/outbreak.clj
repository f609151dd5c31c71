;; A branching process: each case infects a Poisson number of others, for up to eight generations.
(defm cases [rate generation]
  (if (= generation 8)
    1
    (reduce + 1 (repeatedly (sample (poisson rate)) #(cases rate (inc generation))))))

(defquery outbreak []
  (let [rate (sample (uniform-continuous 0.3 1.2))]
    (observe (poisson (* 0.5 (cases rate 0))) 6)
    rate))
