;; Seven measures of wear, whose scale grows with the load.
(defquery weigh-positives [rows]
  (let [a (sample (normal 0 0.5))
        b (sample (normal 0.5 0.5))
        k (exp (sample (normal 1 0.3)))]
    (doseq [{:keys [x depth life wait energy drift shock share]} rows]
      (let [m (exp (+ a (* b x)))]
        (observe (gamma k (/ k m)) depth)
        (observe (inverse-gamma k m) life)
        (observe (exponential (/ 1 m)) wait)
        (observe (chi-squared (* k m)) energy)
        (observe (half-normal m) drift)
        (observe (half-cauchy m) shock)
        (observe (beta m k) share)))
    {:a a :b b :k k}))
