;; How long a machine lasts, and what its repairs cost.
(defquery draw-lifetimes []
  (let [quality (sample (logistic 0 0.2))
        life (sample (weibull 1.5 (exp quality)))
        faults (sample (beta-binomial 10 2 5))
        price (sample (log-normal quality 0.5))]
    {:life life :cost (+ (* faults price) (sample (half-student-t 7 1)))}))
