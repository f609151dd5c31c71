;; A survey of animals at several sites. Species and herd sizes recur from site to site.
(defquery weigh-counts [rows]
  (let [a (sample (normal 0 0.5))
        b (sample (normal 0.5 0.5))
        k (exp (sample (normal 1 0.3)))]
    (reduce (fn [[kinds herds] {:keys [x seen heard trapped nests misses tracks plot age soil species herd]}]
              (let [m (exp (+ a (* b x)))
                    p (/ m (+ 1 m))]
                (observe (flip p) seen)
                (observe (bernoulli p) heard)
                (observe (binomial 6 p) trapped)
                (observe (poisson m) nests)
                (observe (geometric p) misses)
                (observe (negative-binomial k p) tracks)
                (observe (uniform-discrete 0 10) plot)
                (observe (discrete [1 m k]) age)
                (observe (categorical {"clay" p "sand" (- 1 p)}) soil)
                (observe (produce kinds) species)
                (observe (produce herds) herd)
                [(absorb kinds species) (absorb herds herd)]))
            [(CRP k) (DP k (poisson 3))]
            rows)
    {:a a :b b :k k}))
