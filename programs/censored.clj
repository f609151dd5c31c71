;; Log-normal survival: does a treatment put off relapse? Some patients were still well when the trial ended.
;; censored.csv is simulated, with a median of 20 days, a spread of 0.8 and a time ratio of 1.8.
(defquery censored [days relapsed treated]
  (let [base (sample (normal 3 1))
        effect (sample (normal 0 1))
        spread (sample (half-normal 1))]
    (doseq [[day has-relapsed is-treated] (map vector days relapsed treated)]
      (let [time-to-relapse (log-normal (+ base (* effect is-treated)) spread)]
        (if has-relapsed
          (observe time-to-relapse day)
          (factor (log-ccdf time-to-relapse day)))))
    {:time-ratio (exp effect) :spread spread :treated-relapse-by-30 (cdf (log-normal (+ base effect) spread) 30)}))
