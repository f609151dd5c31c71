;; Distributions that are made from others, and the tails of any distribution of numbers.

;; The argument of the named constructor, as an integer.
(defn ppc/size [name n]
  (when-not (and (number? n) (<= 1 n) (< n ##Inf) (== n (floor n)))
    (ppc/fail (str name " needs a whole size of one or more, but got " (pr-str n))))
  (long n))

;; Mixtures

;; Nil for any other distribution.
(defn ppc/parts [dist] (when (and (map? dist) (contains? dist :ppc/choice)) (get dist :ppc/like)))

;; Whether the test holds for a built-in distribution, or for one in a mixture, however deep.
(defn ppc/some-part? [test dist]
  (if (map? dist)
    (reduce (fn [found part] (or found (ppc/some-part? test part))) false (ppc/parts dist))
    (test dist)))

;; The log of a mixture's mean of something, given its log for each part.
(defn ppc/log-mean [log-of dist]
  (if-let [parts (ppc/parts dist)]
    (ppc/log-total (map-indexed (fn [k part] (+ (observe* (get dist :ppc/choice) k) (ppc/log-mean log-of part))) parts))
    (log-of dist)))

(defn ppc/has-density? [dist] (and (not (map? dist)) (ppc/continuous? dist)))

;; A value that has a probability of its own is never one that a continuous part gave.
(defn ppc/mixture-density [mixture x]
  (let [is-atom (and (ppc/some-part? ppc/continuous? mixture)
                     (ppc/some-part? #(and (not (ppc/continuous? %)) (> (log-density % x) ##-Inf)) mixture))]
    (ppc/log-mean #(if (and (ppc/has-density? %) is-atom) ##-Inf (log-density % x)) mixture)))

(defn ppc/mixture [choice size dists]
  (when-not (= size (count dists)) (ppc/fail "a mixture needs one weight for each distribution"))
  {:ppc/choice choice
   :ppc/like dists
   :method/sample* (fn [_] (sample (nth dists (sample choice))))
   :method/observe* ppc/mixture-density})

(defn mixture [weights dists] (ppc/mixture (discrete weights) (count weights) dists))

(defn mixture-logit [logs dists] (ppc/mixture (discrete-logit logs) (count logs) dists))

;; Tails. A sum of chances may round to more than 1.

(defn cdf [dist x] (if (map? dist) (exp (log-cdf dist x)) (min 1.0 (ppc/cdf dist x))))

(defn log-cdf [dist x] (min 0.0 (ppc/log-mean #(ppc/log-cdf % x) dist)))

(defn log-ccdf [dist x] (min 0.0 (ppc/log-mean #(ppc/log-ccdf % x) dist)))

;; Sorted draws

;; One after another, so that a posterior has no copy of its peak for each order of the draws.
(defn ppc/draw-in-order [n dist]
  (let [next-above (fn [low left] (sample (ppc/least-of (truncated dist low ##Inf) left)))]
    (vec (reductions next-above (next-above ##-Inf n) (range (dec n) 0 -1)))))

;; The log of the number of orders in which the values could have been drawn, or ##-Inf if they are not sorted.
(defn ppc/log-orders [values can-tie]
  (first (reduce (fn [[total ties] [earlier later]]
                   (let [ties (if (and can-tie (== earlier later)) (inc ties) 1)]
                     [(if (<= earlier later) (- total (log ties)) ##-Inf) ties]))
                 [(log-gamma-fn (inc (count values))) 1]
                 (map vector values (rest values)))))

(defn ordered [n dist]
  (let [n (ppc/size "ordered" n)]
    (when-not (map? dist) (ppc/check-numeric dist))
    {:method/sample* (fn [_]
                       (if (ppc/has-density? dist)
                         (ppc/draw-in-order n dist)
                         (vec (sort (repeatedly n #(sample dist))))))
     :method/observe* (fn [_ values]
                        (let [values (ppc/entries-of values n)]
                          (reduce (fn [total x] (+ total (observe* dist x)))
                                  (ppc/log-orders values (not (ppc/has-density? dist)))
                                  values)))}))

;; Correlation matrices, by the C-vine of Lewandowski, Kurowicka and Joe (2009)

;; A row of the Cholesky factor, from independent partial correlations. `left` is what its squares lack of 1.
(defn ppc/lkj-row [n eta row]
  (let [[entries left] (reduce (fn [[entries left] column]
                                 (let [shape (+ eta (* 0.5 (- n 2 column)))
                                       share (sample (beta shape shape))]
                                   [(conj entries (* (- (* 2 share) 1) (sqrt left))) (* left 4 share (- 1 share))]))
                               [[] 1.0]
                               (range row))]
    (conj entries (sqrt left))))

;; A small eta puts its mass within rounding of singular matrices, so each is moved a little towards the identity.
(defn ppc/lkj-entry [rows i j] (if (= i j) 1.0 (* (- 1 1e-11) (reduce + (map * (nth rows i) (nth rows j))))))

(defn lkj [n eta]
  (let [n (ppc/size "lkj" n)]
    (when-not (< 0 eta ##Inf) (ppc/fail "lkj needs a positive, finite concentration"))
    {:method/sample* (fn [_]
                       (let [rows (mapv (partial ppc/lkj-row n eta) (range n))]
                         (mapv (fn [i] (mapv (partial ppc/lkj-entry rows i) (range n))) (range n))))
     :method/observe* (fn [_ matrix] (ppc/lkj-density matrix n eta))}))
