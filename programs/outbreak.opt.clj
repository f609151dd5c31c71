(defquery outbreak [day ill]
  (let [contact (sample (log-normal -0.5 0.5))
        recovery (sample (log-normal -1.5 0.5))
        first-ill (sample (log-normal 1.5 1))
        rates (fn [t [s i]]
                (let [infections (/ (* contact s i) 5000)]
                  [(- infections) (- infections (* recovery i))]))
        path (ode rates [(- 5000 first-ill) first-ill] 0 day)]
    (doseq [items (map vector path ill)]
      (let [[_ expected] (nth items 0 nil)
            counted (nth items 1 nil)]
        (observe (negative-binomial 20 (/ 20 (+ 20 expected))) counted)))
    {:r0 (/ contact recovery) :days-ill (/ 1 recovery) :first-ill first-ill}))
