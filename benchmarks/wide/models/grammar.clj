;; A probabilistic grammar. How long is a sentence that begins "the dog"?
(def rules
  {:S [[[:NP :VP] 1.0]]
   :NP [[["the" :N] 0.5] [["a" :N] 0.3] [[:NP :PP] 0.2]]
   :VP [[[:V] 0.3] [[:V :NP] 0.5] [[:VP :PP] 0.2]]
   :PP [[["near" :NP] 0.6] [["with" :NP] 0.4]]
   :N [[["dog"] 0.4] [["cat"] 0.4] [["old" :N] 0.2]]
   :V [[["sees"] 0.5] [["hears"] 0.5]]})

(defm expand [item]
  (if (keyword? item)
    (mapcat expand (sample (categorical (get rules item))))
    [item]))

(defquery grammar []
  (let [words (expand :S)]
    (observe (flip (if (= (take 2 words) ["the" "dog"]) 0.99 0.01)) true)
    (count words)))
