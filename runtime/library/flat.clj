;; Improper priors. A run draws from a normal prior whose sd is ppc/flat-width, and weighs the draw so that its density
;; tends to 1 as the width grows. ppc/improper.py finds the limit. Outside those runs, there is no width.

(defn ppc/wide-draw [low high]
  (when-not ppc/flat-width
    (ppc/fail "a flat prior has no draws or evidence of its own, so only a query that is run can sample it"))
  (let [is-bounded (or (> low ##-Inf) (< high ##Inf))
        dist (if is-bounded (half-normal ppc/flat-width) (normal 0 ppc/flat-width))
        x (sample dist)]
    (factor (log (* ppc/flat-width (sqrt (if is-bounded (/ PI 2) (* PI 2))))))
    (cond
      (== low 0) x
      (> low ##-Inf) (+ low x)
      (< high ##Inf) (- high x)
      :else x)))

(defn flat
  ([] (flat ##-Inf ##Inf))
  ([low high]
   (when-not (< low high) (ppc/fail "flat needs its lower bound below its upper bound"))
   (if (and (> low ##-Inf) (< high ##Inf))
     (uniform-continuous low high)
     {:ppc/like [(normal 0 1)]
      :method/sample* (fn [_] (ppc/wide-draw low high))
      :method/observe* (fn [_ x] (if (and (number? x) (<= low x high)) 0.0 ##-Inf))})))
