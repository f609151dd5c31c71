;; The standard functions that call other functions. Written in Lisp, they are plain loops to the
;; evaluator, so every engine runs them. Each definition starts a line, and is read when first used.

;; State

(defn mem [f]
  (let [cell (ppc/new-cell)]
    (fn cached [& args]
      (let [known (ppc/lookup (ppc/read cell) args)]
        (if (ppc/absent? known)
          (let [value (apply (ppc/recurring-through f cached) args)]
            (ppc/write cell (ppc/enter (ppc/read cell) args value))
            value)
          (ppc/present known))))))

(defn ppc/each-applied [f memoised keys]
  (let [f (ppc/recurring-through f memoised)] (map (fn [args] (apply f args)) keys)))

(defn memoize [f] (mem f))

(defn ppc/stored []
  (let [stored (ppc/read ppc/store)]
    (when-not (ppc/absent? stored) (ppc/present stored))))

(defn store [x & more]
  (let [args (vec (cons x more))]
    (ppc/write ppc/store (if more (assoc-in (ppc/stored) (pop args) (peek args)) x))
    (peek args)))

(defn retrieve [& path] (get-in (ppc/stored) path))

(defn predict [label value]
  (let [table (ppc/read ppc/predictions)
        earlier (ppc/lookup table label)
        values (if (ppc/absent? earlier) [] (ppc/present earlier))]
    (ppc/write ppc/predictions (ppc/enter table label (conj values value)))))

;; Folds

(defn reduce
  ([f coll] (let [items (ppc/indexed coll)] (if (empty? items) (f) (ppc/fold f (nth items 0) items 1))))
  ([f init coll] (ppc/fold f init (ppc/indexed coll) 0)))

(defn ppc/fold [f init items start]
  (let [size (ppc/shortest [items])]
    (loop [i start, total init]
      (if (if size (< i size) true)
        (let [total (f total (ppc/item items i))]
          (if (reduced? total) (unreduced total) (recur (inc i) total)))
        total))))

(defn reductions
  ([f coll] (if (empty? coll) (list (f)) (reductions f (first coll) (rest coll))))
  ([f init coll]
   (sequence (reduce (fn [totals x] (conj totals (f (peek totals) x))) [init] coll))))

(defn reduce-kv [f init coll]
  (reduce (fn [total [k v]] (f total k v)) init (if (vector? coll) (map-indexed vector coll) coll)))

(defn ppc/tabulate [size f]
  (if (nil? size)
    (ppc/endless (mem f))
    (ppc/sized (loop [i 0, results []] (if (< i size) (recur (inc i) (ppc/push results (f i))) results))
               size)))

(defn ppc/first-items [size items] (ppc/tabulate size (fn [i] (ppc/item items i))))

(defn map
  ([f xs]
   (or (ppc/column f xs)
       (let [xs (ppc/indexed xs)] (ppc/tabulate (ppc/shortest [xs]) (fn [i] (f (ppc/item xs i)))))))
  ([f xs ys]
   (let [xs (ppc/indexed xs), ys (ppc/indexed ys)]
     (ppc/tabulate (ppc/shortest [xs ys]) (fn [i] (f (ppc/item xs i) (ppc/item ys i))))))
  ([f xs ys & more]
   (let [colls (map ppc/indexed (cons xs (cons ys more)))]
     (ppc/tabulate (ppc/shortest colls) (fn [i] (apply f (map (fn [coll] (ppc/item coll i)) colls)))))))

(defn mapv [f coll & more] (vec (apply map f coll more)))

(defn map-indexed [f coll] (map f (range) coll))

(defn mapcat [f coll & more] (apply concat (apply map f coll more)))

(defn run! [f coll] (reduce (fn [_ x] (f x) nil) nil coll))

(defn doall [coll] coll)

(defn dorun [coll] nil)

(defn repeatedly
  ([f] (ppc/tabulate nil (fn [_] (f))))
  ([n f] (ppc/tabulate (count (range n)) (fn [_] (f)))))

(defn iterate [f x]
  (ppc/endless (mem (fn term [i] (if (zero? i) x (f (term (dec i))))))))

;; Selection

(defn filterv [keep? coll]
  (let [items (vec coll)]
    (reduce (fn [kept x] (if (keep? x) (conj kept x) kept)) [] items)))

(defn filter [keep? coll] (sequence (filterv keep? coll)))

(defn remove [drop? coll] (filter (complement drop?) coll))

(defn keep [f coll] (filter some? (map f coll)))

(defn keep-indexed [f coll] (filter some? (map-indexed f coll)))

(defn some [f coll] (reduce (fn [_ x] (when-let [found (f x)] (reduced found))) nil coll))

(defn every? [f coll] (reduce (fn [_ x] (if (f x) true (reduced false))) true coll))

(defn not-any? [f coll] (not (some f coll)))

(defn not-every? [f coll] (not (every? f coll)))

(defn ppc/count-while [f coll] (reduce (fn [n x] (if (f x) (inc n) (reduced n))) 0 coll))

(defn take-while [f coll] (take (ppc/count-while f coll) coll))

(defn drop-while [f coll] (drop (ppc/count-while f coll) coll))

(defn split-with [f coll] (split-at (ppc/count-while f coll) coll))

(defn max-key [f x & more]
  (first (reduce (fn [[best top] y] (let [k (f y)] (if (>= k top) [y k] [best top]))) [x (f x)] more)))

(defn min-key [f x & more] (apply max-key (fn [y] (- (f y))) x more))

(defn group-by [f coll]
  (or (ppc/grouped (ppc/column f coll) coll)
      (reduce (fn [groups x] (let [k (f x)] (assoc groups k (conj (get groups k []) x)))) {} coll)))

(defn partition-by [f coll]
  (map (fn [run] (map second run))
       (reduce (fn [runs x]
                 (let [k (f x)]
                   (if (and (seq runs) (= k (ffirst (peek runs))))
                     (conj (pop runs) (conj (peek runs) [k x]))
                     (conj runs [[k x]]))))
               []
               coll)))

(defn frequencies [coll] (reduce ppc/tallied {} coll))

(defn dedupe [coll] (map first (partition-by identity coll)))

(defn ffirst [coll] (first (first coll)))

(defn ppc/merge-sort [before? items]
  (if (< (count items) 2)
    (sequence items)
    (let [half (quot (count items) 2)]
      (loop [left (ppc/merge-sort before? (take half items))
             right (ppc/merge-sort before? (drop half items))
             merged []]
        (cond
          (or (empty? left) (empty? right)) (concat merged left right)
          (before? (first right) (first left)) (recur left (rest right) (conj merged (first right)))
          :else (recur (rest left) right (conj merged (first left))))))))

(defn sort
  ([coll] (ppc/sort-with-keys coll coll))
  ([order coll]
   (ppc/merge-sort (fn [a b] (let [answer (order a b)] (if (number? answer) (neg? answer) answer)))
                   (vec coll))))

(defn sort-by
  ([f coll] (ppc/sort-with-keys (map f coll) coll))
  ([f order coll] (map second (sort (fn [a b] (order (first a) (first b))) (map (juxt f identity) coll)))))

;; Nested maps

(defn key [entry] (nth entry 0))

(defn val [entry] (nth entry 1))

(defn get-in
  ([table path] (reduce get table path))
  ([table path default]
   (reduce (fn [inner k]
             (if (and (or (map? inner) (vector? inner) (set? inner)) (contains? inner k))
               (get inner k)
               (reduced default)))
           table
           path)))

(defn update [table k f & args] (assoc table k (apply f (get table k) args)))

(defn update-in [table [k & more] f & args]
  (if more (assoc table k (apply update-in (get table k) more f args)) (apply update table k f args)))

(defn assoc-in [table path value] (update-in table path (constantly value)))

(defn merge-with [f & tables]
  (when (some identity tables)
    (reduce (fn [total [k v]] (assoc total k (if (contains? total k) (f (get total k) v) v)))
            {}
            (apply concat tables))))

;; Functions from functions

(defn comp
  ([] identity)
  ([f] f)
  ([f g & more] (let [inner (apply comp g more)] (fn [& args] (f (apply inner args))))))

(defn partial [f & first-args] (fn [& args] (apply f (concat first-args args))))

(defn juxt [& fs] (fn [& args] (mapv (fn [f] (apply f args)) fs)))

(defn constantly [value] (fn [& _] value))

(defn complement [f] (fn [& args] (not (apply f args))))

(defn fnil [f default] (fn [x & args] (apply f (if (nil? x) default x) args)))

(defn trampoline [f & args]
  (let [result (apply f args)] (if (fn? result) (trampoline result) result)))

;; Chance and statistics

(defn rand
  ([] (sample (uniform-continuous 0 1)))
  ([n] (* n (rand))))

(defn rand-int [n] (sample (uniform-discrete 0 n)))

(defn rand-nth [coll] (nth coll (rand-int (count coll))))

(defn shuffle [coll] (vec (sort-by (fn [_] (rand)) coll)))

(defn ppc/across [f rows]
  (if (sequential? (first rows)) (apply mapv (fn [& column] (ppc/across f column)) rows) (f rows)))

(defn sum [xs] (ppc/across (fn [xs] (reduce + xs)) xs))

(defn mean [xs] (ppc/across (fn [xs] (/ (reduce + xs) (count xs))) xs))

(defn variance [xs]
  (ppc/across (fn [xs] (let [m (mean xs)] (mean (map (fn [x] (* (- x m) (- x m))) xs)))) xs))

(defn std [xs] (ppc/across (fn [xs] (sqrt (variance xs))) xs))

;; Random processes: a process is its next distribution, and a function that takes in a value.

(defn produce [process] ((::produce process)))

(defn absorb [process value] ((::absorb process) value))

(defn ppc/tallied [counts value] (assoc counts value (inc (get counts value 0))))

(defn CRP
  ([alpha] (CRP alpha {}))
  ([alpha counts]
   {::produce (fn [] (categorical-crp counts alpha))
    ::absorb (fn [value] (CRP alpha (ppc/tallied counts value)))}))

(defn DP
  ([alpha base] (DP alpha base {}))
  ([alpha base counts]
   {::produce (fn [] (categorical-dp counts base alpha))
    ::absorb (fn [value] (DP alpha base (ppc/tallied counts value)))}))

(defn dirichlet-discrete [counts]
  {::produce (fn [] (discrete counts))
   ::absorb (fn [value] (dirichlet-discrete (update (vec counts) value inc)))})

(defn mvn-niw [mean kappa nu psi]
  {::produce (fn []
               (let [freedom (- (+ nu 1.0) (count mean))]
                 (multivariate-t freedom mean (mul psi (/ (+ kappa 1.0) (* kappa freedom))))))
   ::absorb (fn [x]
              (let [gap (sub x mean)]
                (mvn-niw (add mean (div gap (+ kappa 1.0)))
                         (+ kappa 1.0)
                         (+ nu 1.0)
                         (add psi (mul (outer-product gap gap) (/ kappa (+ kappa 1.0)))))))})

(defn GP
  ([mean kernel] (GP mean kernel [] []))
  ([mean kernel xs ys]
   {::produce (fn []
                (fn [x]
                  (if (empty? xs)
                    (normal (mean x) (sqrt (kernel x x)))
                    (let [links (mapv (partial kernel x) xs)
                          pulls (solve (mapv (fn [a] (mapv (partial kernel a) xs)) xs) links)]
                      (normal (+ (mean x) (dot pulls (sub ys (mapv mean xs))))
                              (sqrt (- (kernel x x) (dot pulls links))))))))
    ::absorb (fn [[x y]] (GP mean kernel (conj xs x) (conj ys y)))}))

;; Odds and ends

(defn distinct? [& xs] (= (count xs) (count (set xs))))

(defn every-pred [& tests] (fn [& xs] (every? (fn [test] (every? test xs)) tests)))

(defn some-fn [& tests] (fn [& xs] (some (fn [test] (some test xs)) tests)))

(defn update-vals [table f] (reduce (fn [updated [k v]] (assoc updated k (f v))) {} table))

(defn replace [table coll] ((if (vector? coll) mapv map) (fn [x] (get table x x)) coll))

(defn list* [x & more] (seq (if more (cons x (apply list* more)) x)))

(defn infinite? [x] (== (abs x) ##Inf))

(defn l2-norm [x] (sqrt (esum (mul x x))))
