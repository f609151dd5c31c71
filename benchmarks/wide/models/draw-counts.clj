;; A day in a shop. The second order may repeat the first.
(defquery draw-counts []
  (let [rain (sample (flip 0.3))
        hours (sample (uniform-discrete 6 11))
        visitors (sample (poisson (* hours (if rain 2.5 6.0))))
        buyers (sample (binomial visitors 0.35))
        price (sample (categorical {5 0.5 8 0.3 20 0.2}))
        extras (sample (discrete [5 3 1 1]))
        returns (sample (geometric (if rain 0.5 0.7)))
        calls (sample (negative-binomial 3 0.4))
        orders (DP 1.5 (poisson 4))
        order (sample (produce orders))
        reorder (sample (produce (absorb orders order)))]
    {:takings (* price (+ (- buyers returns) extras order reorder))
     :work (+ visitors calls (sample (bernoulli 0.1)))}))
