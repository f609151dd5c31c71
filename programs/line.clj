;; A straight line with unknown noise. However many points there are, they pool into a few
;; sufficient statistics, and only the noise is left to sample from its prior.
(def points [[0 1.1] [1 2.9] [2 5.2] [3 6.8] [4 9.1] [5 11.3] [6 12.7] [7 15.2]])

(defquery line
  (let [intercept (sample (normal 0 10))
        slope (sample (normal 0 10))
        noise (sample (half-normal 1))]
    (doseq [[x y] points]
      (observe (normal (+ intercept (* slope x)) noise) y))
    {:intercept intercept :slope slope :noise noise}))
