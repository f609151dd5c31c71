;; An epidemic in a town of 5,000: people are susceptible, then ill, then recovered. Each count of the ill is noisy.
;; outbreak.csv is simulated, with 0.6 contacts a day, a recovery rate of 0.2 a day, and 5 people ill at first.
(defquery outbreak [day ill]
  (let [contact (sample (log-normal -0.5 0.5))
        recovery (sample (log-normal -1.5 0.5))
        first-ill (sample (log-normal 1.5 1))
        rates (fn [t [s i]]
                (let [infections (/ (* contact s i) 5000)]
                  [(- infections) (- infections (* recovery i))]))
        path (ode rates [(- 5000 first-ill) first-ill] 0 day)]
    (doseq [[[_ expected] counted] (map vector path ill)]
      (observe (negative-binomial 20 (/ 20 (+ 20 expected))) counted))
    {:r0 (/ contact recovery) :days-ill (/ 1 recovery) :first-ill first-ill}))
