;; The standard functions that call other functions. Written in Lisp, they are plain loops to the
;; evaluator, so every engine runs them. Each definition starts a line, and is read when first used.
;; A local that the compiler must recognise has a :role, which is one of `Role` in grammar/ir.py.

;; State

(defn mem [^{:role :memo-function} f]
  (let [^{:role :memo-cell} cell (ppc/new-cell)]
    (fn ^{:role :memoised} cached [& args]
      (let [known (ppc/lookup (ppc/read cell) args)]
        (if (ppc/absent? known)
          (let [value (apply (ppc/recurring-through f cached) args)]
            (ppc/write cell (ppc/enter (ppc/read cell) args value))
            value)
          (ppc/present known))))))

(defn ppc/each-applied [f memoised keys]
  (let [f (ppc/recurring-through f memoised)] (map (fn [args] (apply f args)) keys)))

(defn memoize [f] (mem f))

(defn clojure.core.memoize/lru [f & _] (mem f))

(defn clojure.core.memoize/memo [f & _] (mem f))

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

;; --prior and --checks

(defn ppc/only-inside [weigh & args] (when (ppc/in-inner-query?) (apply weigh args)))

(defn ppc/check [label dist value]
  (if (and (sequential? value) (ppc/of-numbers? dist))
    (doseq [item value] (ppc/check label dist item))
    (predict label {:value value
                    :log-density (observe* dist value)
                    :replicate (when (ppc/can-draw? dist) (sample dist))})))

(defn ppc/observe-and-check
  ([label dist value] (observe dist value) (ppc/check label dist value) nil)
  ([label _ dist value] (ppc/observe-and-check label dist value)))

;; Folds

(defn reduce
  ([f coll] (let [items (ppc/indexed coll)] (if (empty? items) (f) (ppc/fold f (nth items 0) items 1))))
  ([f init coll] (ppc/fold f init (ppc/indexed coll) 0)))

(defn ppc/fold [f init items start]
  (let [^{:role :iteration-count} size (ppc/shortest [items])]
    (loop [i start, total init]
      (if (if size (< i size) true)
        (let [outcome (f total (ppc/item items i)), total (unreduced outcome)]
          (if (reduced? outcome) total (recur (inc i) total)))
        total))))

(defn reductions
  ([f coll] (if (empty? coll) (list (f)) (reductions f (first coll) (rest coll))))
  ([f init coll]
   (if (reduced? init)
     (list (unreduced init))
     (sequence (reduce (fn [totals x]
                         (let [outcome (f (peek totals) x), totals (conj totals (unreduced outcome))]
                           (if (reduced? outcome) (reduced totals) totals)))
                       [init]
                       coll)))))

(defn reduce-kv [f init coll]
  (reduce (fn [total [k v]] (f total k v)) init (if (vector? coll) (map-indexed vector coll) coll)))

(defn ppc/tabulate [^{:role :iteration-count} size f]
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
   (or (ppc/column (list f xs) ys)
       (let [xs (ppc/indexed xs), ys (ppc/indexed ys)]
         (ppc/tabulate (ppc/shortest [xs ys]) (fn [i] (f (ppc/item xs i) (ppc/item ys i)))))))
  ([f xs ys & more]
   (let [colls (map ppc/indexed (cons xs (cons ys more)))]
     (or (ppc/column (cons f (butlast colls)) (last colls))
         (ppc/tabulate (ppc/shortest colls) (fn [i] (apply f (map (fn [coll] (ppc/item coll i)) colls))))))))

(defn mapv [f coll & more] (vec (apply map f coll more)))

(defn map-indexed [f coll]
  (let [xs (ppc/indexed coll)] (ppc/tabulate (ppc/shortest [xs]) (fn [i] (f i (ppc/item xs i))))))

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
            (or (first tables) {})
            (apply concat (rest tables)))))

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

(defn ppc/observe-items [dist values] (run! (fn [value] (observe dist value)) values))

(defn ppc/density-of-items [dist values] (reduce (fn [total value] (+ total (log-density dist value))) 0.0 values))

(defn rand
  ([] (sample (uniform-continuous 0 1)))
  ([n] (* n (rand))))

(defn rand-int [n] (sample (uniform-discrete 0 n)))

(defn rand-nth [coll] (nth coll (rand-int (count coll))))

(defn shuffle [coll] (vec (sort-by (fn [_] (rand)) coll)))

(defn ppc/across [f rows]
  (if (sequential? (first rows)) (apply mapv (fn [& column] (ppc/across f column)) rows) (f rows)))

(defn ppc/along [dimension xs] (if (zero? dimension) xs (transpose (mapv (partial ppc/along (dec dimension)) xs))))

(defn sum
  ([xs] (ppc/across (fn [xs] (reduce + xs)) xs))
  ([xs dimension] (sum (ppc/along dimension xs))))

(defn mean
  ([xs] (ppc/across (fn [xs] (/ (reduce + xs) (count xs))) xs))
  ([xs dimension] (mean (ppc/along dimension xs))))

(defn variance
  ([xs] (ppc/across (fn [xs] (let [m (mean xs)] (mean (map (fn [x] (* (- x m) (- x m))) xs)))) xs))
  ([xs dimension] (variance (ppc/along dimension xs))))

(defn std
  ([xs] (ppc/across (fn [xs] (sqrt (variance xs))) xs))
  ([xs dimension] (std (ppc/along dimension xs))))

(defn ppc/standard-moment [order xs dimension]
  (ppc/across (fn [xs] (let [m (mean xs), s (std xs)] (mean (map (fn [x] (pow (/ (- x m) s) order)) xs))))
              (ppc/along (or dimension 0) xs)))

(defn skew [xs & [dimension]] (ppc/standard-moment 3 xs dimension))

(defn kurtosis [xs & [dimension]] (ppc/standard-moment 4 xs dimension))

(defn covariance [xs & [dimension]]
  (let [xs (ppc/along (or dimension 0) xs), m (mean xs)]
    (mean (map (fn [x] (outer-product (sub x m) (sub x m))) xs))))

(defn cov [kernel xs ys] (mapv (fn [x] (mapv (partial kernel x) ys)) xs))

(defn gen-matrix [f rows columns] (cov f (range rows) (range columns)))

(defn l2-norm
  ([x] (sqrt (esum (mul x x))))
  ([a b] (esum (mul (sub a b) (sub a b)))))

(defn tag [id dist]
  {:ppc/tag id
   :ppc/like [dist]
   :method/sample* (fn [_] (sample dist))
   :method/observe* (fn [_ x] (observe* dist x))})

(defn get-tag [dist] (:ppc/tag dist))

(defn transform-sample [dist noise]
  (if-let [spread (:cov dist)]
    (add (:mean dist) (mmul (ppc/cholesky spread) noise))
    (let [root (mmul (ppc/cholesky (:V dist)) noise)] (mmul root (transpose root)))))

;; Weighted samples: anglican.stat, on pairs of a value and its log weight.

(defn collect-by [f samples]
  (let [share (log (count samples))]
    (reduce (fn [table {:keys [log-weight] :as run}]
              (let [value (f run)]
                (assoc table value (log-sum-exp (get table value ##-Inf) (- log-weight share)))))
            {}
            (filter (fn [run] (> (:log-weight run) ##-Inf)) samples))))

(defn collect-results [samples] (collect-by :result samples))

(defn get-predicts [run] (into {} (:predicts run)))

(defn collect-predicts [label samples] (collect-by (fn [run] (get (get-predicts run) label)) samples))

(defn empirical-expectation [f pairs]
  (let [total (reduce log-sum-exp (map second pairs))]
    (reduce add (map (fn [[x log-weight]] (mul (f x) (exp (- log-weight total)))) pairs))))

(defn empirical-distribution [pairs]
  (let [total (reduce log-sum-exp (map second pairs))]
    (reduce (fn [table [x log-weight]] (assoc table x (+ (get table x 0.0) (exp (- log-weight total))))) {} pairs)))

(defn empirical-mean [pairs] (empirical-expectation identity pairs))

(defn empirical-variance [pairs]
  (let [m (empirical-mean pairs)] (empirical-expectation (fn [x] (mul (sub x m) (sub x m))) pairs)))

(defn empirical-covariance [pairs]
  (let [m (empirical-mean pairs)] (empirical-expectation (fn [x] (outer-product (sub x m) (sub x m))) pairs)))

(defn empirical-std [pairs] (emap sqrt (empirical-variance pairs)))

(defn ppc/empirical-standard-moment [order pairs]
  (let [m (empirical-mean pairs), s (empirical-std pairs)]
    (empirical-expectation (fn [x] (emap (fn [z] (pow z order)) (div (sub x m) s))) pairs)))

(defn empirical-skew [pairs] (ppc/empirical-standard-moment 3 pairs))

(defn empirical-kurtosis [pairs] (ppc/empirical-standard-moment 4 pairs))

;; Queries inside queries. Their runs are listed, or else drawn by rejection, which is exact if no weight is above the bound.

(defn ppc/weigh-alone [log-weight is-mass]
  (let [[total all-masses] (ppc/read ppc/weight)]
    (when-not (< log-weight ##Inf) (ppc/fail "a log weight in this inner query is infinite or NaN"))
    (ppc/write ppc/weight [(+ total log-weight) (and all-masses is-mass)])
    (when (== log-weight ##-Inf) (throw :ppc/impossible nil))))

(defn ppc/run-alone [q value finish]
  (ppc/only-interpreted)
  (let [outer (ppc/isolate ppc/weigh-alone)
        _ (ppc/write ppc/weight [0.0 true])
        result (finish (catch :ppc/impossible (q value)))
        weight (ppc/read ppc/weight)]
    (ppc/restore outer)
    (conj weight result)))

(defn ppc/is-likely [q value]
  (let [[log-weight all-masses] (ppc/run-alone q value (fn [_] nil))]
    (and all-masses (or (> log-weight -5) (== log-weight ##-Inf)))))

(defn ppc/trial-bound [q value]
  (let [top (reduce (fn [top _] (max top (first (ppc/run-alone q value (fn [_] nil))))) ##-Inf (range 1000))]
    (if (== top ##-Inf) 0.0 (+ top 1.5))))

(defn ppc/weight-bound [q value] (if (ppc/is-likely q value) 0.0 (ppc/trial-bound q value)))

;; A run follows a plan of choices, and then takes first outcomes. It notes each choice, and how many there were.
(defn ppc/choose [plan dist]
  (let [outcomes (ppc/few-outcomes dist)
        made (ppc/read ppc/choices)
        at (get plan (count made) 0)]
    (when (or (nil? outcomes) (> (count made) 100)) (throw :ppc/impossible (ppc/write ppc/choices nil)))
    (ppc/write ppc/choices (conj made [at (count outcomes)]))
    (ppc/weigh-alone (second (nth outcomes at)) true)
    (first (nth outcomes at))))

(defn ppc/next-plan [made]
  (let [[at size] (peek made)]
    (cond (empty? made) nil
          (< (inc at) size) (conj (mapv first (pop made)) (inc at))
          :else (recur (pop made)))))

;; Each result with its log weight, or nil if a draw is not finite or the runs are many.
(defn ppc/every-run [q value]
  (loop [plan [] runs [] left 1000]
    (let [outer (ppc/isolate ppc/weigh-alone (partial ppc/choose plan))
          _ (ppc/write ppc/weight [0.0 true])
          _ (ppc/write ppc/choices [])
          result (catch :ppc/impossible (q value))
          [log-weight] (ppc/read ppc/weight)
          made (ppc/read ppc/choices)
          _ (ppc/restore outer)
          runs (if (> log-weight ##-Inf) (conj runs [result log-weight]) runs)]
      (when (and made (pos? left))
        (if-let [plan (ppc/next-plan made)] (recur plan runs (dec left)) runs)))))

(defn ppc/accepted [q value bound finish]
  (loop [tries 0]
    (let [[log-weight _ result] (ppc/run-alone q value finish)]
      (cond
        (> log-weight (+ bound 1e-9))
        (ppc/fail "cannot draw exactly from this inner query: its weights are too uneven for rejection sampling")
        (< (rand) (exp (- log-weight bound))) result
        (< tries 20000) (recur (inc tries))
        :else (ppc/fail "cannot draw from this inner query: its evidence has rejected 20,000 runs in a row")))))

(defn conditional [q]
  (ppc/only-interpreted)
  (fn [& value]
    (let [is-likely (ppc/is-likely q value)
          runs (when-not is-likely (seq (ppc/every-run q value)))
          choice (when runs (discrete (ppc/relative (map second runs))))
          bound (if (or is-likely runs) 0.0 (ppc/trial-bound q value))]
      {:method/sample* (fn [_] (if runs (first (nth runs (sample choice))) (ppc/accepted q value bound identity)))
       :method/observe* (fn [_ _] (ppc/fail "a conditional can be sampled, but not observed"))})))

(defn ppc/as-run [result]
  {:result result
   :log-weight 0.0
   :predicts (vec (for [[label values] (ppc/entries (ppc/read ppc/predictions)), value values] [label value]))})

(defn doquery [algorithm q value & options]
  (if (= algorithm :importance)
    (repeatedly (fn [] (let [[log-weight _ run] (ppc/run-alone q value ppc/as-run)] (assoc run :log-weight log-weight))))
    (let [bound (ppc/weight-bound q value)] (repeatedly (fn [] (ppc/accepted q value bound ppc/as-run))))))

;; Random processes

(defn produce [process] ((ppc/method process :method/produce) process))

(defn absorb [process value] ((ppc/method process :method/absorb) process value))

(defn ppc/tallied [counts value] (assoc counts value (inc (get counts value 0))))

(defproc CRP [alpha] [counts {}]
  (produce [this] (categorical-crp counts alpha))
  (absorb [this value] (CRP alpha (ppc/tallied counts value))))

(defn ppc/urn [counts base alpha]
  (let [total (reduce + alpha (vals counts))]
    {:method/sample* (fn [_] (if (sample (flip (/ alpha total))) (sample base) (sample (categorical counts))))
     :method/observe* (fn [_ x] (- (log-sum-exp (log (get counts x 0)) (+ (log alpha) (observe* base x))) (log total)))}))

(defproc DP [alpha H] [counts {}]
  (produce [this] (if (map? H) (ppc/urn counts H alpha) (categorical-dp counts H alpha)))
  (absorb [this value] (DP alpha H (ppc/tallied counts value))))

(defproc dirichlet-discrete [counts]
  (produce [this] (discrete counts))
  (absorb [this value] (dirichlet-discrete (update (vec counts) value inc))))

(defproc mvn-niw [mu kappa nu psi]
  (produce [this]
    (let [freedom (- (+ nu 1.0) (count mu))]
      (multivariate-t freedom mu (mul psi (/ (+ kappa 1.0) (* kappa freedom))))))
  (absorb [this x]
    (let [gap (sub x mu)]
      (mvn-niw (add mu (div gap (+ kappa 1.0)))
               (+ kappa 1.0)
               (+ nu 1.0)
               (add psi (mul (outer-product gap gap) (/ kappa (+ kappa 1.0))))))))

(defproc GP [mean kernel] [xs [] ys []]
  (produce [this]
    (fn [x]
      (if (empty? xs)
        (normal (mean x) (sqrt (kernel x x)))
        (let [links (mapv (partial kernel x) xs)
              pulls (solve (cov kernel xs xs) links)]
          (normal (+ (mean x) (dot pulls (sub ys (mapv mean xs))))
                  (sqrt (- (kernel x x) (dot pulls links))))))))
  (absorb [this [x y]] (GP mean kernel (conj xs x) (conj ys y))))

;; Arrays

(defn emap [f x & more] (if (sequential? x) (apply mapv (partial emap f) x more) (apply f x more)))

(defn eseq [x] (sequence (to-vector x)))

(defn rows [x] (sequence x))

(defn columns [x] (sequence (transpose x)))

(defn slices [x & [dimension]] (sequence (ppc/along (or dimension 0) x)))

(defn dimensionality [x] (count (shape x)))

(defn dimension-count [x dimension] (nth (shape x) dimension))

(defn mset [x & more] (assoc-in (matrix x) (butlast more) (last more)))

(defn column-matrix [xs] (mapv vector xs))

(defn row-matrix [xs] [(vec xs)])

(defn emax [x] (reduce max (eseq x)))

(defn emin [x] (reduce min (eseq x)))

(defn square [x] (mul x x))

(defn magnitude [x] (l2-norm x))

(defn distance [a b] (l2-norm (sub a b)))

(defn normalise [x] (div x (l2-norm x)))

(defn cholesky [x & _] (let [lower (ppc/cholesky x)] {:L lower :L* (transpose lower)}))

(defn clojure.core.matrix/length [x] (l2-norm x))

(defn clojure.core.matrix/join [& xs] (vec (apply concat xs)))

(defn clojure.core.matrix/abs [x] (emap abs x))

(defn clojure.core.matrix/exp [x] (emap exp x))

(defn clojure.core.matrix/log [x] (emap log x))

(defn clojure.core.matrix/sqrt [x] (emap sqrt x))

(defn clojure.core.matrix/pow [x power] (emap (fn [each] (pow each power)) x))

(defn clojure.core.matrix.operators/+ [& xs] (apply add (or xs [0])))

(defn clojure.core.matrix.operators/- [& xs] (apply sub xs))

(defn clojure.core.matrix.operators/* [& xs] (apply mul (or xs [1])))

(defn clojure.core.matrix.operators// [& xs] (apply div xs))

(defn clojure.core.matrix.operators/** [x power] (clojure.core.matrix/pow x power))

(defn clojure.core.matrix.operators/== [x & more]
  (every? (fn [y] (and (= (shape x) (shape y)) (every? true? (map == (eseq x) (eseq y))))) more))

(defn clojure.core.matrix.linear/norm
  ([x] (l2-norm x))
  ([x p]
   (let [sizes (map abs (eseq x))]
     (if (== p ##Inf) (double (reduce max sizes)) (pow (reduce + (map (fn [size] (pow size p)) sizes)) (/ 1.0 p))))))

(defn clojure.core.matrix.stats/variance [xs] (mul (variance xs) (/ (count xs) (dec (count xs)))))

(defn clojure.core.matrix.stats/sd [xs] (emap sqrt (clojure.core.matrix.stats/variance xs)))

;; Sets

(defn clojure.set/union [& sets] (reduce into #{} sets))

(defn clojure.set/intersection [x & more] (reduce (fn [x y] (set (filter (partial contains? y) x))) x more))

(defn clojure.set/difference [x & more] (reduce (fn [x y] (set (remove (partial contains? y) x))) x more))

(defn clojure.set/subset? [x y] (every? (partial contains? y) x))

(defn clojure.set/map-invert [table] (zipmap (vals table) (keys table)))

;; Java's arrays are vectors here, as nothing can change them.

(defn ppc/array [convert blank x] (if (number? x) (vec (repeat x blank)) (mapv convert x)))

(defn char-array [x] (ppc/array char (char 0) x))

(defn int-array [x] (ppc/array int 0 x))

(defn long-array [x] (ppc/array long 0 x))

(defn double-array [x] (ppc/array double 0.0 x))

(defn to-array [x] (vec x))

(defn into-array [x] (vec x))

(defn aget [x & path] (reduce nth x path))

(defn alength [x] (count x))

;; Odds and ends

(defn distinct? [& xs] (= (count xs) (count (set xs))))

(defn every-pred [& tests] (fn [& xs] (every? (fn [test] (every? test xs)) tests)))

(defn some-fn [& tests] (fn [& xs] (some (fn [test] (some test xs)) tests)))

(defn update-vals [table f] (reduce (fn [updated [k v]] (assoc updated k (f v))) {} table))

(defn replace [table coll] ((if (vector? coll) mapv map) (fn [x] (get table x x)) coll))

(defn list* [x & more] (seq (if more (cons x (apply list* more)) x)))

(defn infinite? [x] (== (abs x) ##Inf))

(defn Double/isInfinite [x] (infinite? x))

(defn Math/floorMod [a b] (mod a b))

(defn Math/floorDiv [a b] (quot (- a (mod a b)) b))

(defn Math/random [] (rand))

(defn Math/toRadians [x] (* x (/ PI 180)))

(defn Math/toDegrees [x] (* x (/ 180 PI)))

(defn ppc/delay [f] {:method/deref (let [f (mem f)] (fn [_] (f)))})

(defn deref [x] ((ppc/method x :method/deref) x))

(defn force [x] (if (:method/deref x) (deref x) x))

(defn ppc/eval-with [definitions code]
  (apply ((ppc/compiled (list 'fn (vec (keys definitions)) code))) (vals definitions)))

(defn eval [code] (ppc/eval-with {} code))

(defn gensym [& [prefix]] (symbol (str (or prefix "G__") (rand-int 1000000000000000))))

(defn fnext [coll] (first (next coll)))

(defn nnext [coll] (next (next coll)))

(defn rseq [coll] (seq (reverse coll)))

(defn with-meta [x _] x)
