;; One line, seen through seven instruments.
(defquery weigh-reals [rows]
  (let [a (sample (normal 0 0.5))
        b (sample (normal 1 0.5))
        s (exp (sample (normal 0 0.3)))]
    (doseq [{:keys [x plain sharp wild heavy standard rounded clipped]} rows]
      (let [m (+ a (* b x))]
        (observe (normal m s) plain)
        (observe (laplace m s) sharp)
        (observe (cauchy m s) wild)
        (observe (student-t-loc-scale 4 m s) heavy)
        (observe (student-t (* 5 s)) standard)
        (observe (uniform-continuous (- m (* 4 s)) (+ m (* 4 s))) rounded)
        (observe (truncated (normal m s) -2 2) clipped)))
    {:a a :b b :s s}))
