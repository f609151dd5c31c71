(defquery censored [days relapsed treated]
  (let [base (sample (normal 3 1))
        effect (sample (normal 0 1))
        spread (sample (half-normal 1))]
    (doseq [[day has-relapsed is-treated] (map vector days relapsed treated)]
      (let [time-to-relapse (log-normal (+ base (* effect is-treated)) spread)]
        (if has-relapsed
          (observe time-to-relapse day)
          (factor (log-ccdf time-to-relapse day)))))
    {:time-ratio (exp effect)
     :spread spread
     :treated-relapse-by-30 (cdf (log-normal (+ base effect) spread) 30)}))
