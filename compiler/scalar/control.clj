;; What a scalar kernel runs in place of the primitives that call the program's functions.
;; In this file, a primitive's name means the primitive.

(defn ppc/own? [dist] (and (map? dist) (or (contains? dist :method/sample*) (contains? dist :method/observe*))))

(defn ppc/sample [dist] (if (and (map? dist) (ppc/own? dist)) ((ppc/method dist :method/sample*) dist) (sample dist)))

(defn ppc/own-density [dist x]
  (if (and (sequential? x) (contains? dist :ppc/like) (ppc/of-numbers? dist))
    (ppc/density-of-items dist x)
    ((ppc/method dist :method/observe*) dist x)))

(defn ppc/observe [dist x] (if (and (map? dist) (ppc/own? dist)) (factor (ppc/own-density dist x)) (observe dist x)))

(defn ppc/observe* [dist x] (if (and (map? dist) (ppc/own? dist)) (ppc/own-density dist x) (observe* dist x)))

(defn ppc/apply
  ([f args] (ppc/spread f (vec args)))
  ([f x args] (ppc/spread f (into [x] args)))
  ([f x y args] (ppc/spread f (into [x y] args)))
  ([f x y z & more] (ppc/spread f (into (into [x y z] (butlast more)) (last more)))))

(defn ppc/call [f] (f))

(defn ppc/fold-arguments [f args] (ppc/fold f (nth args 0) args 1))

(defn ppc/catch [tag body]
  (let [outer (ppc/read ppc/catches)
        value (ppc/within-catch tag body outer)]
    (ppc/write ppc/catches outer)
    value))

(defn ppc/within-catch [tag body outer]
  (ppc/write ppc/catches [tag (ppc/continuation) outer])
  (body))

(defn ppc/throw [tag value]
  (loop [catches (ppc/read ppc/catches)]
    (cond
      (nil? catches) (throw tag value)
      (= tag (nth catches 0)) (ppc/continue (nth catches 1) value)
      :else (recur (nth catches 2)))))
