;; Two versions of a page. The rates are solved; only their comparison needs particles.
(defm rate-after [visits sales]
  (let [rate (sample (uniform-continuous 0 1))]
    (observe (binomial visits rate) sales)
    rate))

(defquery conversion
  (let [old (rate-after 1200 54)
        new (rate-after 1150 71)]
    {:old old :new new :new-is-better (> new old)}))
