;; Logistic regression: passing an exam, from hours of study and having a tutor.
;; logistic.csv is simulated, with an intercept of -0.5, 0.6 for an hour and 1 for a tutor.
(defquery logistic [hours tutored passed]
  (let [intercept (sample (normal 0 2.5))
        per-hour (sample (normal 0 1))
        tutor (sample (normal 0 2.5))]
    (doseq [[time has-tutor outcome] (map vector hours tutored passed)]
      (let [log-odds (+ intercept (* per-hour (- time 5)) (* tutor has-tutor))]
        (observe (flip (/ 1 (+ 1 (exp (- log-odds))))) outcome)))
    {:intercept intercept :per-hour per-hour :tutor tutor}))
