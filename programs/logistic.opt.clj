(defquery logistic [hours tutored passed]
  (let [intercept (sample (normal 0 2.5))
        per-hour (sample (normal 0 1))
        tutor (sample (normal 0 2.5))]
    (doseq [[time has-tutor outcome] (map vector hours tutored passed)]
      (let [log-odds (+ intercept (* per-hour (- time 5)) (* tutor has-tutor))]
        (observe (flip-logit log-odds) outcome)))
    {:intercept intercept :per-hour per-hour :tutor tutor}))
