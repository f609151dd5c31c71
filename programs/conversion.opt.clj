(defquery ^{:log-evidence -14.13929623080277} conversion
  (let [rate (sample (beta 55.0 1147.0))
        rate-2 (sample (beta 72.0 1080.0))]
    {:old rate :new rate-2 :new-is-better (< rate rate-2)}))
