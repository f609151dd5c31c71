;; A Boltzmann machine with five visible units and two hidden ones. Learn it with `ppc fit`.
;; The 1,000 samples are invented: one hidden unit excites the first three pixels, and the other the last three.
(def temperature 2.0)

(def samples ; each pattern, and how often it was seen
  [[[0 0 0 0 0] 49] [[0 0 0 0 1] 30] [[0 0 0 1 0] 26] [[0 0 0 1 1] 33]
   [[0 0 1 0 0] 23] [[0 0 1 0 1] 18] [[0 0 1 1 0] 21] [[0 0 1 1 1] 31]
   [[0 1 0 0 0] 31] [[0 1 0 0 1] 16] [[0 1 0 1 0] 24] [[0 1 0 1 1] 16]
   [[0 1 1 0 0] 24] [[0 1 1 0 1] 28] [[0 1 1 1 0] 19] [[0 1 1 1 1] 39]
   [[1 0 0 0 0] 30] [[1 0 0 0 1] 18] [[1 0 0 1 0] 16] [[1 0 0 1 1] 22]
   [[1 0 1 0 0] 27] [[1 0 1 0 1] 21] [[1 0 1 1 0] 18] [[1 0 1 1 1] 56]
   [[1 1 0 0 0] 43] [[1 1 0 0 1] 24] [[1 1 0 1 0] 24] [[1 1 0 1 1] 35]
   [[1 1 1 0 0] 33] [[1 1 1 0 1] 64] [[1 1 1 1 0] 57] [[1 1 1 1 1] 84]])

(defn inner [xs ys] (reduce + (map * xs ys)))

(defn states [units]
  (if (zero? units)
    [[]]
    (mapcat (fn [state] [(conj state 0) (conj state 1)]) (states (dec units)))))

(defquery boltzmann []
  (let [visible-biases (param :visible-biases [0 0 0 0 0])
        hidden-biases (param :hidden-biases [0 0])
        weights (param :weights [[1 1 0 0 0]
                                 [0 0 0 1 1]])
        log-weight (fn [visible hidden]
                     (/ (+ (inner visible-biases visible)
                           (inner hidden-biases hidden)
                           (inner hidden (map (partial inner visible) weights)))
                        temperature))
        log-partition (reduce (fn [total state] (log-sum-exp total (log-weight (take 5 state) (drop 5 state))))
                              ##-Inf
                              (states 7))]
    (doseq [[visible times] samples]
      (dotimes [_ times]
        ;; Two fair draws give each hidden state the weight 1/4, which (log 4) gives back.
        (let [hidden [(sample (bernoulli 0.5)) (sample (bernoulli 0.5))]]
          (factor (+ (log-weight visible hidden) (log 4) (- log-partition))))))
    {:log-partition log-partition}))
