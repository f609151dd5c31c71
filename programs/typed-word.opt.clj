(def words
  ["the" "there" "these" "three" "other" "rest" "test" "street" "short" "store" "those" "horse"])

(def pairs (frequencies (mapcat (fn [word] (map vector (cons nil word) word)) words)))

(def letters (vec "ehorst"))

(defm following [letter]
  (categorical (map (fn [next] [next (+ 0.05 (get pairs [letter next] 0))]) letters)))

(def neighbours {\e "rs" \h "to" \o "h" \r "et" \s "e" \t "rh"})

(defm keystroke [letter]
  (categorical (map (fn [key]
                      [key
                       (cond
                         (= key letter) 20
                         (some (hash-set key) (neighbours letter)) 2
                         :else 0.1)])
                    letters)))

(defquery typed-word [typed]
  (sample-hidden-markov nil
                        (fn [previous key] (following previous))
                        (fn [letter key] (log-density (keystroke letter) key))
                        typed))
